"""Each model class beside its peers. A module here defines `WORKLOADS`, beside its peers' scripts."""
