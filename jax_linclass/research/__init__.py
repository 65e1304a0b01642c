"""Many fits, and inference from one."""
