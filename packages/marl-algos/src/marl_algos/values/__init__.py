"""From features to the value of a joint action, and to the best one."""
