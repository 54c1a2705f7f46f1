from torch import nn

class Net(nn.Sequential):

    def __init__(self, size):
        super().__init__(nn.Linear(size, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1))
