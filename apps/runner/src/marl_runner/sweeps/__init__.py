"""Many runs: which there are, and who trains them."""
