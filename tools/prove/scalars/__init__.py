"""What is proved of single elements: their dtypes, their arithmetic and the guards on them."""
