"""Special functions as formulas without branches, which vectorise and fuse on any target."""
