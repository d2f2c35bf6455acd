"""The process and its files: forks, temporary folders, safe writes, the installed version."""
