import marl_algos, marl_runner

class Mine(marl_algos.VDN):
    pass
