"""Rules over lists of any length: how they are read, run, and written out for one length."""
