"""Array notation over a builder, in which front ends and definitions are written."""
