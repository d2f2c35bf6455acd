"""Takes a source through the stages of the compiler. `pipeline` is the way in."""
