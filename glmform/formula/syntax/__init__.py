"""The lexer, parser and deparser of the formula language."""
