"""The operations that `saturant.jagged` offers."""
