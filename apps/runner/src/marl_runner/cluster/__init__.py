"""Work on a Ray cluster. Only `connection` and `luggage` can be imported without Ray."""
