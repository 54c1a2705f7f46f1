"""On-policy actor-critics. The methods differ in their actor and critic; policy and learner are common."""
