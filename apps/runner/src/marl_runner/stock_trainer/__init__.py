"""Our methods under Tianshou's own collector, buffer and trainer."""
