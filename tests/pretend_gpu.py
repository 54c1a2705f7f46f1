"""A device called "guest" that computes on the CPU, but keeps CUDA's rules about mixing devices.

Real numbers flow through it, so `item`, `nonzero` and branches on values work, which they do not on `meta`
or with fake tensors. Importing this module registers the device for good: do that in a subprocess.
"""

import collections
import contextlib
import traceback
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("guest")
torch.autograd.set_multithreading_enabled(False)
# The device draws from the CPU's generator, so it has no random state of its own to save.
torch.guest.get_rng_state = torch.guest.set_rng_state = lambda *arguments: None

GUEST, CPU, aten = torch.device("guest", 0), torch.device("cpu"), torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_, aten._unsafe_index_put}
READING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.allclose}
SHAPED_BY_VALUES = {aten.nonzero, aten.masked_select, aten._unique2, aten.bincount, aten.repeat_interleave}


@dataclass
class Device:
    """The rules in force, and how often each line of the packages has waited for the device's numbers."""

    has_float64: bool = True
    waits: collections.Counter = field(default_factory=collections.Counter)

    def wait(self):
        places = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(None))
        self.waits[next((place.rpartition("src")[2] for place in places if "marl_" in place), "")] += 1


DEVICE = Device()


@contextlib.contextmanager
def pretend_gpu(*, float64=True):
    """Let tensors be made on "guest", and yield its `Device`. Without `float64` it keeps MPS's rule too."""
    DEVICE.has_float64 = float64
    DEVICE.waits.clear()
    with Operators(), Functions(), mock.patch.object(torch.nn.Module, "to", move_module):
        yield DEVICE


def move_module(module, *args, to=torch.nn.Module.to, **kwargs):
    """Keep each parameter the same object, as a move to a GPU does, though here its class must change."""
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        return to(module, *args, **kwargs)
    finally:  # Left on, it would also apply to `load_state_dict`, which then fails on a GRU.
        torch.__future__.set_swap_module_params_on_conversion(False)


class Guest(torch.Tensor):
    """A tensor on the device. Its numbers are those of `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64 and not DEVICE.has_float64:
            raise TypeError("This device, like MPS, has no float64.")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        guest = torch.Tensor._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=GUEST, **layout)
        guest.host = host
        return guest

    def __repr__(self):
        return f"Guest({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on guest:0 cannot become a numpy array. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "host"})
        return copy

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def is_guest(value):
    return isinstance(value, Guest)


def map_tensors(function, value):
    """Apply `function` to the tensors in nested lists and tuples. torch's `tree_map` is far slower."""
    if isinstance(value, list | tuple):
        return type(value)([map_tensors(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def on_host(value):
    return map_tensors(lambda tensor: tensor.host if is_guest(tensor) else tensor, value)


def dispatch(operator, args, kwargs):
    tensors = []
    map_tensors(tensors.append, (args, tuple(kwargs.values())))
    guests, target = list(filter(is_guest, tensors)), kwargs.get("device")
    ends_on_guest = bool(guests) if target is None else target.type == "guest"
    if not guests and not ends_on_guest:
        return operator(*args, **kwargs)
    if operator.overloadpacket is aten._pack_padded_sequence:
        if is_guest(args[1]):
            raise RuntimeError("The lengths of packed sequences must be on the CPU.")
        data, batch_sizes = operator(args[0].host, *args[1:])
        return Guest(data), batch_sizes
    check_devices(operator.overloadpacket, args, kwargs, tensors)
    for _ in range(count_waits(operator.overloadpacket, args, ends_on_guest)):
        DEVICE.wait()
    return compute(operator, args, kwargs, guests, ends_on_guest)


def check_devices(kind, args, kwargs, tensors):
    """Refuse what CUDA refuses. Only copies, indices and single numbers may come from the CPU."""
    if kind in INDEXING:
        if not is_guest(args[0]):
            raise RuntimeError(f"{kind}: a tensor on the CPU cannot take indices from guest:0.")
        if len(args) > 2 and not is_guest(args[2]) and args[2].ndim:
            raise RuntimeError(f"{kind}: the values are on the CPU.")
    elif kind not in COPIES and any(map(is_guest, tensors)):
        changed = args[0] if kind.__name__.endswith("_") else None
        if any(tensor.ndim or tensor is changed for tensor in tensors if not is_guest(tensor)):
            raise RuntimeError(f"{kind} expected all tensors on one device, but found guest:0 and the CPU.")
    if (generator := kwargs.get("generator")) is not None and generator.device.type != "guest":
        raise RuntimeError(f"{kind} expected a generator on guest:0, but found one on the CPU.")


def count_waits(kind, args, ends_on_guest):
    """Return how often the host must wait for the device, to learn a number or the shape of a result."""
    if kind is aten._to_copy:
        return int(not ends_on_guest)
    if kind is aten.copy_:
        return int(not is_guest(args[0]))
    if kind in INDEXING:
        return sum(is_guest(index) and index.dtype == torch.bool for index in args[1])
    return int(kind in READING or kind in SHAPED_BY_VALUES)


def compute(operator, args, kwargs, guests, ends_on_guest):
    changed = {id(guest.host): guest for guest in guests} if operator._schema.is_mutable else {}
    args, kwargs = on_host(args), {name: on_host(value) for name, value in kwargs.items()}
    result = operator(*args, **(kwargs if kwargs.get("device") is None else kwargs | {"device": CPU}))
    if not ends_on_guest:
        return result
    if operator.overloadpacket in (aten._to_copy, aten.lift_fresh):
        result = result.detach()

    def wrap(leaf):
        if (guest := changed.get(id(leaf))) is None:
            return Guest(leaf)
        if guest.shape != leaf.shape:
            reshape_in_place(guest, operator, args[1:])
        return guest

    return map_tensors(wrap, result)


def reshape_in_place(guest, operator, args):
    """Repeat an operator such as `squeeze_` on the wrapper, which keeps a shape of its own."""
    with no_dispatch():
        torch._C._set_meta_in_tls_dispatch_include(True)
        try:
            operator(guest, *args)
        finally:
            torch._C._set_meta_in_tls_dispatch_include(False)


class Operators(TorchDispatchMode):
    """Also catches the operators that make a tensor from nothing, such as `zeros`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


class Functions(TorchFunctionMode):
    """Stands in for the functions that bypass the dispatcher, or that pick a kernel which the CPU lacks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, on_guest = kwargs or {}, bool(args) and is_guest(args[0])
        if function is torch.gru and on_guest:
            return gru(*args[:3])
        if function is torch.gru_cell and on_guest:
            return gru_cell(*args)
        if function is torch.Tensor.new_tensor and on_guest:
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs | {"device": CPU}).to(GUEST)
        wants_guest = function in (torch.tensor, torch.as_tensor) and "guest" in str(kwargs.get("device"))
        if wants_guest and not on_guest:
            return function(*args, **kwargs | {"device": CPU}).to(GUEST)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and on_guest:
            tensor, index, *values = args
            index = tuple(map(as_index, index)) if isinstance(index, tuple) else as_index(index)
            if values and isinstance(values[0], int | float):
                values = [torch.full((), values[0], dtype=tensor.dtype, device=GUEST)]
            args = (tensor, index, *values)
        return function(*args, **kwargs)


def as_index(index):
    return torch.tensor(index) if isinstance(index, list) else index


def gru(sequence, memories, weights):
    last = []
    for layer, memory in enumerate(memories):
        own = weights[4 * layer : 4 * layer + 4]
        sequence = torch.stack([memory := gru_cell(inputs, memory, *own) for inputs in sequence])
        last.append(memory)
    return sequence, torch.stack(last)


def gru_cell(inputs, memory, input_weight, memory_weight, input_bias, memory_bias):
    of_input = torch.nn.functional.linear(inputs, input_weight, input_bias).chunk(3, -1)
    of_memory = torch.nn.functional.linear(memory, memory_weight, memory_bias).chunk(3, -1)
    reset, keep = ((of_input[gate] + of_memory[gate]).sigmoid() for gate in (0, 1))
    return torch.lerp((of_input[2] + reset * of_memory[2]).tanh(), memory, keep)
