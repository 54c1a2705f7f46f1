"""Networks that read a battle as a graph of units. No weight depends on how many there are."""
