"""Language models that read a prompt and write tokens, beside the runtimes that are made for it."""
