"""What a compiled program needs in order to be called, saved and loaded. No compiler."""
