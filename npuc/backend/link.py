"""Turns a placed graph into a program: lowers its CPU operators, and finds room for what has none yet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from npuc.artifact import Buffer, CpuStep, DeviceTensor, NpuStep, Program, Region, StateSlot, Step
from npuc.artifact.program import Slot
from npuc.backend.bundles import members
from npuc.backend.constants import ConstantPool
from npuc.backend.cpu.compacting import fitted_step
from npuc.backend.packing import Stairs
from npuc.backend.regions import LinkedRegions
from npuc.backend.work import Steps, Work, pack_arena
from npuc.errors import InternalError
from npuc.ir import DType, MultiResult, Node, Port, State, TensorType, by_port
from npuc.lower import lower_with_origins
from npuc.ops import NpuCall, Placed, Result
from npuc.ops.control import ControlFlow
from npuc.ops.results import results_of
from npuc.primitives import Copy, Primitive, View, shapes
from npuc.primitives.rows import Rows
from npuc.targets import Cpu


@dataclass(frozen=True)
class Linked:
    program: Program
    # For each step, the node of the placed graph that it is part of.
    owners: tuple[Node, ...]
    # The name of the node of each branch and loop step, in order.
    control_nodes: tuple[str, ...] = ()


def link(placed: Placed, accelerator: str, cpu: Cpu | None = None) -> Linked:
    """With a `cpu`, the weights of its convolutions are packed for it."""
    return _Linker(placed, accelerator, cpu, ConstantPool()).link()


class _Linker:
    def __init__(self, placed: Placed, accelerator: str, cpu: Cpu | None, pool: ConstantPool) -> None:
        self.placed, self.accelerator, self.cpu, self.pool = placed, accelerator, cpu, pool
        self.lowered = lower_with_origins(placed.graph)
        self.offsets = {self.lowered.values[node]: offset for node, offset in placed.offsets.items()}
        # Maps a view to the tensor whose bytes it shares.
        self.storage: dict[Node, Node] = {}
        self.work: list[Work] = []
        # Once the arena is planned: the same for views and stripes, with where in those bytes each starts.
        self.parts: Mapping[Node, tuple[Node, int]] = {}
        self.inputs = list(self.lowered.graph.inputs)
        if placed.streamed:
            self.offsets[self.inputs[placed.streamed.input]] = placed.streamed.offset
        self.homes = {state: self._home(state) for state in placed.graph.states}
        for node in self.lowered.graph.nodes:
            self._add_work(node)
        self.outputs = [self._in_arena(index, x) for index, x in enumerate(self.lowered.graph.outputs)]
        self._return_states()

    def link(self) -> Linked:
        arena_bytes = self._plan_arena()
        owned = [(step, work.owner) for work in self.work for step in self._steps(work)]
        owned[:0] = [*self._checks(), *self._arrivals()]
        graph = self.placed.graph
        states = tuple(map(self._slot, graph.states))
        calls = [work.op for work in self.work if isinstance(work.op, NpuCall | LinkedRegions)]
        program = Program(
            self.accelerator,
            arena_bytes,
            max((call.fast_bytes or 0 for call in calls), default=0),
            self.pool.to_bytes(),
            self._in_slots(
                "input",
                self._as_streamed(self._device_tensors(graph.interface.inputs, graph.inputs, self.inputs)),
            ),
            self._in_slots(
                "output", self._device_tensors(graph.interface.outputs, graph.outputs, self.outputs)
            ),
            tuple(step for step, _ in owned),
            states,
        )
        names = tuple(name for call in calls if isinstance(call, LinkedRegions) for name in call.names)
        return Linked(program, tuple(owner for _, owner in owned), names)

    def _add_work(self, node: Node) -> None:
        op, owner = node.op, self.lowered.origins[node]
        if isinstance(op, ControlFlow):
            self._add_regions(node, owner)
        elif isinstance(op, MultiResult):
            results = self._results(node, op)
            assert isinstance(op, NpuCall | Primitive)
            self.work.append(Work(op, node.inputs, results, owner))
        elif isinstance(op, View):
            if not self._share(node):
                self._copy(node.inputs[0], node, owner)
        elif isinstance(op, Primitive) and op.in_place:
            if not self._overwrite(node):
                self._copy(node.inputs[0], node, owner)
            self.work.append(Work(op, node.inputs[1:], [node], owner))
        elif made := fitted_step(node, owner, self.cpu):
            self.work.append(Work(made.op, made.inputs, [node, *made.scratch], owner))
        elif not isinstance(op, Result):
            assert isinstance(op, Primitive)
            self.work.append(Work(op, node.inputs, [node], owner))

    def _add_regions(self, node: Node, owner: Node) -> None:
        """Its outputs are the results that are read, and then the room in which its regions run."""
        op = owner.op
        assert isinstance(op, ControlFlow)
        regions = op.placed or [Placed(region, {}) for region in op.regions]
        linked = [_Linker(x, self.accelerator, self.cpu, self.pool).link() for x in regions]
        results, names = (
            results_of(self.lowered.graph, node),
            [x for each in linked for x in each.control_nodes],
        )
        inner = LinkedRegions(owner, [x.program for x in linked], list(results), [owner.name, *names])
        room = Node(node.name, TensorType(DType.UINT8, (max(inner.arena_bytes, 1),)))
        self.work.append(Work(inner, list(map(_as_filler, node.inputs)), [*results.values(), room], owner))

    def _results(self, call: Node, op: MultiResult) -> list[Node]:
        """A kernel needs room even for those that nothing reads. A stream has that in its scratch."""
        read = results_of(self.lowered.graph, call)
        if isinstance(op, NpuCall):
            return list(read.values())
        types = op.result_types([x.type for x in call.inputs])
        return [read.get(index) or Node(call.name, type) for index, type in enumerate(types)]

    def _share(self, view: Node) -> bool:
        """Lets a view use its operand's bytes, unless the two were given different places."""
        root, origins = self._root(view.inputs[0]), self.lowered.origins
        if view in self.offsets:
            if root not in self.offsets and origins.get(root) is origins[view]:
                self.offsets[root] = self.offsets[view]
            if self.offsets.get(root) != self.offsets[view]:
                return False
        self.storage[view] = root
        return True

    def _overwrite(self, node: Node) -> bool:
        """Lets an operation in place have its first operand's bytes, if nothing else needs them."""
        graph, root = self.lowered.graph, self._root(node.inputs[0])
        later = graph.nodes[graph.nodes.index(node) + 1 :]
        needed = (*node.inputs[1:], *(x for user in later for x in user.inputs), *graph.outputs)
        if root.is_constant or root in map(self._root, needed):
            return False
        if self.offsets.get(node) != self.offsets.get(root):
            return False
        self.storage[node] = root
        return True

    def _in_arena(self, index: int, output: Node) -> Node:
        """Firmware finds every output in the arena, even a constant or a state's old value."""
        root = self._root(output)
        others = [home for state, home in self.homes.items() if state.output != index]
        if not root.is_constant and root not in others:
            return output
        copy = Node(output.name, output.type)
        self._copy(output, copy, output)
        return copy

    def _home(self, state: State) -> Node:
        """Where a state lives between calls."""
        given = self.inputs[state.input]
        if given in self.offsets and not self.placed.self_contained:
            self.inputs[state.input] = home = Node(given.name, given.type)
            self._copy(home, given, self.placed.graph.inputs[state.input])
        return self.inputs[state.input]

    def _return_states(self) -> None:
        """Copies home whatever could not be made there."""
        waiting = {s: self.outputs[s.output] for s in self.homes if not self._make_at_home(s)}
        for state, home in self.homes.items():
            if state in waiting:
                self._copy(waiting[state], home, self.placed.graph.outputs[state.output])
            self.outputs[state.output] = home

    def _make_at_home(self, state: State) -> bool:
        home, last = self.homes[state], self._root(self.outputs[state.output])
        if last is home:
            return True
        if last in self.offsets:
            return self.offsets[last] == self.offsets.get(home)
        made = [time for time, work in enumerate(self.work) if last in work.outputs]
        if not made or any(home in map(self._root, work.inputs) for work in self.work[made[0] :]):
            return False
        self.storage |= {view: home for view, root in self.storage.items() if root is last} | {last: home}
        return True

    def _slot(self, state: State) -> StateSlot:
        type = self.placed.graph.inputs[state.input].type
        start = state.start(type.reshaped((len(state.initial),)))
        constant = Node("initial", TensorType(type.dtype, start.shape), data=start)
        return StateSlot(state.input, state.output, self._buffer(constant))

    def _copy(self, source: Node, target: Node, owner: Node) -> None:
        self.work.append(Work(_whole_copy(target), [source], [target], owner))

    def _root(self, node: Node) -> Node:
        return self.storage.get(node, node)

    def _plan_arena(self) -> int:
        streamed = self.placed.streamed
        whole = [x for index, x in enumerate(self.inputs) if not streamed or index != streamed.input]
        steps = Steps(self.work, whole, self.outputs, {x: (root, 0) for x, root in self.storage.items()})
        if self.cpu and (budget := self.placed.arena_budget) is not None:
            # Most links need no search, nor the scheduler that it loads.
            from npuc.backend.cpu.row_search import fit_rows

            steps = fit_rows(steps, self.cpu, budget, lambda x: self._pack(x)[1])
        offsets, arena_bytes = self._pack(steps)
        self.offsets |= offsets
        self.work, self.parts = list(steps.work), steps.parts
        return arena_bytes

    def _pack(self, steps: Steps) -> tuple[dict[Node, int], int]:
        calls = {time: w.op for time, w in enumerate(steps.work, 1) if isinstance(w.op, NpuCall)}
        reserved = []
        if self.placed.self_contained:
            reserved = [(Stairs.block(call.scratch_bytes, time, time), 0) for time, call in calls.items()]
        elif calls:
            # As in TFLite Micro, the scratch outlives the CPU steps between calls. Vela relies on that
            # when one call starts a concatenation and a later one finishes it.
            scratch_bytes = max(call.scratch_bytes for call in calls.values())
            reserved.append((Stairs.block(scratch_bytes, min(calls), max(calls)), 0))
        for bundle in self.placed.graph.interface.buffers:
            # Firmware may write or send a buffer whole, so nothing else may lie between its members.
            (first, _), *_ = members(self.placed.graph, bundle)
            time = 0 if bundle.side == "input" else len(steps.work) + 1
            reserved.append((Stairs.block(bundle.bytes, time, time), self.placed.offsets[first]))
        return pack_arena(steps, self.offsets, reserved)

    def _buffer(self, node: Node) -> Buffer:
        (root, start), type = self.parts.get(node, (node, 0)), TensorType(node.dtype, node.shape)
        if root.is_constant:
            return Buffer(Region.CONSTANTS, self.pool.add(root.array.tobytes()) + start, type)
        return Buffer(Region.ARENA, self.offsets[root] + start, type)

    def _checks(self) -> Iterable[tuple[Step, Node]]:
        """They come first, so that a refused call has changed no state."""
        for index, check in self.placed.checks:
            yield CpuStep(check, (self._buffer(self.inputs[index]),), ()), self.placed.graph.inputs[index]

    def _arrivals(self) -> Iterable[tuple[Step, Node]]:
        """The steps that come before the first call, where an input is streamed."""
        if not (streamed := self.placed.streamed):
            return
        call, type = self.work[0], self.inputs[streamed.input].type
        for payload, first, count, offset in streamed.arrivals:
            if payload:
                commands = Buffer(
                    Region.CONSTANTS, self.pool.add(payload), TensorType(DType.UINT8, (len(payload),))
                )
                yield NpuStep(commands, self._buffer(call.inputs[1]), (), ()), call.owner
            rows = Buffer(Region.ARENA, offset, TensorType(type.dtype, (count, *type.shape[-2:])))
            yield CpuStep(Rows(streamed.input, type.shape, first), (), (rows,)), call.owner

    def _as_streamed(self, inputs: Sequence[DeviceTensor]) -> list[DeviceTensor]:
        streamed = self.placed.streamed
        return [
            replace(x, rows=streamed.rows) if streamed and i == streamed.input else x
            for i, x in enumerate(inputs)
        ]

    def _steps(self, work: Work) -> Iterable[Step]:
        inputs, outputs = tuple(map(self._buffer, work.inputs)), tuple(map(self._buffer, work.outputs))
        if isinstance(work.op, LinkedRegions):
            return work.op.steps(inputs, outputs[:-1], outputs[-1].offset)
        if isinstance(work.op, NpuCall):
            return [NpuStep(inputs[0], inputs[1], inputs[2:], outputs)]
        return [CpuStep(work.op, inputs, outputs)]

    def _device_tensors(
        self, ports: Sequence[Port], typed: Sequence[Node], lowered: Sequence[Node]
    ) -> tuple[DeviceTensor, ...]:
        return tuple(
            DeviceTensor(name, self._buffer(stored).offset, node.type, port.perm is not None, port.tiles)
            for port, parts in by_port(ports, list(zip(typed, lowered, strict=True)))
            for name, (node, stored) in zip(port.device_names, parts, strict=True)
        )

    def _in_slots(self, side: str, tensors: Sequence[DeviceTensor]) -> tuple[DeviceTensor, ...]:
        result = list(tensors)
        for bundle in (x for x in self.placed.graph.interface.buffers if x.side == side):
            if len({result[x.index].offset - x.offset for x in bundle.members}) > 1:
                raise InternalError(f"The members of the buffer '{bundle.name}' do not lie together.")
            for x in bundle.members:
                result[x.index] = replace(result[x.index], slot=Slot(bundle.name, x.offset, bundle.bytes))
        return tuple(result)


def _as_filler(x: Node) -> Node:
    """Of a constant whose elements are all the same, such as an empty sequence, one is enough."""
    if not x.is_constant or (x.array != x.array.flat[0]).any():
        return x
    return replace(x, type=x.type.reshaped((1,)), data=x.array.ravel()[:1])


def _whole_copy(node: Node) -> Copy:
    return Copy(node.shape, shapes.dense_strides(node.shape))
