"""The experiments of Envelope Q-learning (Yang, Sun and Narasimhan 2019). Run `marl-envelope`."""
