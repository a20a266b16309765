"""glmform's result for a case, through its public interface."""

import signal
import traceback
import warnings
from pathlib import Path

import numpy as np

import glmform
from benchmarks.stress.cases import Case, build_case
from benchmarks.stress.verification import FitResult, Verdict, verify_result

TIMEOUT_SECONDS = 8  # Of processor time for one fit, so that a stalled fit is counted and the run goes on.


def _raise_timeout(*_: object) -> None:
    raise TimeoutError


def verify_glmform_case(number: int) -> Verdict:
    """Build, fit and verify one case."""
    case = build_case(number)
    return verify_result(case, fit_case(case))


def fit_case(case: Case) -> FitResult:
    """Fit the case, recording every error and warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        signal.signal(signal.SIGPROF, _raise_timeout)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        try:
            result = _extract_result(glmform.glm(case.formula, case.data, **case.arguments), case)
        except glmform.GLMError as error:
            result = FitResult(Verdict("refusal", type(error).__name__, str(error)))
        except TimeoutError:
            return FitResult(Verdict("out of time", f"{TIMEOUT_SECONDS} s"))
        except Exception as error:
            location = traceback.extract_tb(error.__traceback__)[-1]
            return FitResult(Verdict("crash", f"{type(error).__name__} in {location.name}", str(error)))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    kinds = {warning.category for warning in caught}
    result.warned_of_separation = glmform.SeparationWarning in kinds
    result.warned_of_boundary = glmform.BoundaryWarning in kinds
    if glmform.ConvergenceWarning in kinds:
        result.failure = Verdict("loud failure", "Firth" if case.firth else f"{case.likelihood.link} link")
    for warning in caught:
        if not issubclass(warning.category, glmform.GLMWarning):
            location = f"{Path(warning.filename).name}:{warning.lineno}"
            return FitResult(Verdict("numpy warning", location, str(warning.message)))
    return result


def _extract_result(fit: glmform.Fit, case: Case) -> FitResult:
    coef = fit.coef
    if list(coef.index) != case.names:
        return FitResult(Verdict("silent wrong answer", "columns", f"{list(coef.index)}, not {case.names}"))
    return FitResult(
        coef=coef.to_numpy(),
        se=fit.se.to_numpy(),
        eta=fit.linear_predictor.to_numpy(),
        deviance=fit.deviance,
        rank=fit.rank,
        separated=np.isin(case.names, fit.separated),
    )
