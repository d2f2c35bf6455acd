"""What lies between a graph that Dynamo captured and the program that runs it."""
