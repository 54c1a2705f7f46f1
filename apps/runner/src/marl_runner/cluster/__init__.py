"""What all work on a Ray cluster needs: the connection, and files that travel to its nodes."""
