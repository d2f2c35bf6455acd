"""How far a correct result may be from the reference's."""
