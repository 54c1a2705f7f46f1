"""PettingZoo and Gymnasium environments behind the batched interface."""
