"""The containers of a Kubernetes manifest, of any kind that holds pod templates."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from envfix.formats.plain_data import list_at, mapping_at
from envfix.formats.templates import without_templates
from envfix.formats.yaml_file import Scalar, load_documents
from envfix.model.network import UNLIMITED
from envfix.model.paths import PathLike

Table = Mapping[Any, Any]
_DEFAULT_SHM = 64 << 20
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_GPU_LABELS = re.compile(r"gpu\.product|accelerator$|gpu-name$")
_RUN_TOGETHER = ("Job", "JobSet", "PyTorchJob")
_MOUNT_SHM_THEMSELVES = ("RayCluster", "RayJob", "RayService")


@dataclass
class Container:
    name: str
    image: str
    words: list[str]
    """`command` and `args`, with `$(NAME)` filled in."""
    has_command: bool
    variables: dict[str, str]
    """`$NAME` stands for a value that only the cluster knows."""
    variable_lines: dict[str, int]
    gpus: str | None
    """The number that it asks for, as written."""
    gpu_names: list[str]
    pods: int | None
    """How many run it together, where the kind says so."""
    shared_memory: int | None
    unread: list[str] = field(default_factory=list)
    is_single: bool = False
    """Its own template makes one pod."""


@dataclass
class Manifest:
    containers: list[Container]
    template_lines: list[int]


def read_manifest(text: str, path: PathLike) -> Manifest:
    text, template_lines = without_templates(text)
    documents = [item for document in load_documents(text, path) for item in list_at(document, "items") or [document]]
    return Manifest(
        [container for document in documents for container in _containers(mapping_at(document))], template_lines
    )


def _containers(document: Table) -> Iterator[Container]:
    kind, spec = str(document.get("kind")), mapping_at(document, "spec")
    title = f"{kind} {mapping_at(document, 'metadata').get('name') or ''}".strip()
    if kind == "TrainJob":
        yield from _trainer(mapping_at(spec, "trainer"), title)
        return
    pods = list(_pods(spec, 1))
    supplied: dict[str, str] = {}
    together = pods[0][1] if kind in _RUN_TOGETHER and len(pods) == 1 else None
    if kind == "PyTorchJob":
        counts = [count for _, count in pods]
        together = None if None in counts or "elasticPolicy" in spec else sum(filter(None, counts))
        per_node = spec.get("nprocPerNode") or mapping_at(spec, "elasticPolicy").get("nProcPerNode") or "auto"
        supplied = _of_operator(str(together or "$NODES"), str(per_node))
    for pod, count in pods:
        for table in map(mapping_at, list_at(pod, "containers")):
            container = _container(table, pod, f"the container {table.get('name') or '1'} of {title}", supplied)
            container.pods, container.is_single = together, count == 1
            if kind in _MOUNT_SHM_THEMSELVES and container.shared_memory == _DEFAULT_SHM:
                container.shared_memory = UNLIMITED
            yield container


def _of_operator(nodes: str, per_node: str) -> dict[str, str]:
    """What Kubeflow's operators set for torchrun."""
    unknown = {name: f"${name}" for name in ("PET_NODE_RANK", "PET_MASTER_ADDR")}
    return {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": per_node, **unknown}


def _trainer(trainer: Table, title: str) -> Iterator[Container]:
    nodes = str(trainer.get("numNodes", "$NODES"))
    supplied = _of_operator(nodes, str(trainer.get("numProcPerNode", "auto")))
    container = _container({**trainer, "resources": trainer.get("resourcesPerNode")}, {}, title, supplied)
    container.pods, container.shared_memory = _count(nodes), None
    container.unread.append(f"the runtime of {title}")
    yield container


def _pods(data: object, count: int | None) -> Iterator[tuple[Table, int | None]]:
    """Each pod's spec, and how many pods the replicas and the parallelism above it make."""
    table = mapping_at(data)
    for key in ("replicas", "parallelism"):
        if key in table:
            factor = _count(table[key])
            count = count * factor if count and factor else None
    if list_at(table, "containers"):
        yield table, count
    elif "image" in mapping_at(table, "container"):  # a step of a workflow
        yield {**table, "containers": [table["container"]]}, None
    else:
        for child in data if isinstance(data, list) else table.values():
            yield from _pods(child, count)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,6}", value) else None


def _container(table: Table, pod: Table, name: str, supplied: Mapping[str, str]) -> Container:
    variables, lines = dict(supplied), {}
    for entry in map(mapping_at, list_at(table, "env")):
        variable = entry.get("name")
        if isinstance(variable, Scalar):
            value = f"${variable}" if "valueFrom" in entry else entry.get("value") or ""
            variables[str(variable)], lines[str(variable)] = _filled(str(value), variables), variable.line
    words = [
        _filled(word, variables) for key in ("command", "args") for word in list_at(table, key) if isinstance(word, str)
    ]
    resources = {**mapping_at(table, "resources", "requests"), **mapping_at(table, "resources", "limits")}
    gpus = next((str(count) for key, count in resources.items() if re.match(r"nvidia\.com/(gpu|mig)", str(key))), None)
    unread = [f"the envFrom of {name}"] if table.get("envFrom") else []
    if gpus is None and (
        list_at(mapping_at(table, "resources"), "claims") or any("gpu" in str(key) for key in resources)
    ):
        gpus = "$GPUS"
    image = table["image"] if isinstance(table.get("image"), str) else ""
    shared_memory = _shared_memory(table, pod)
    has_command = bool(list_at(table, "command"))
    return Container(
        name, image, words, has_command, variables, lines, gpus, _gpu_names(pod), None, shared_memory, unread
    )


def _filled(word: str, variables: Mapping[str, str]) -> str:
    """Expand `$(NAME)` as the kubelet does, within a bound on what may double each time."""
    if "$(" not in word or word.count("$(") * max(map(len, variables.values()), default=0) > 2**16:
        return word
    filled = Scalar(re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), word))
    filled.line = word.line if isinstance(word, Scalar) else 0
    return filled


def _shared_memory(container: Table, pod: Table) -> int | None:
    """The size of /dev/shm. A volume without a limit, and the host's own, count as unlimited."""
    mounts = map(mapping_at, list_at(container, "volumeMounts"))
    mount = next((mount for mount in mounts if str(mount.get("mountPath")).rstrip("/") in ("/dev/shm", "/dev")), None)
    if mount is None:
        return UNLIMITED if str(pod.get("hostIPC")).lower() == "true" else _DEFAULT_SHM
    volume = next(
        (volume for volume in list_at(pod, "volumes") if mapping_at(volume).get("name") == mount.get("name")), None
    )
    limit = mapping_at(volume, "emptyDir").get("sizeLimit")
    if volume is None or limit is None:
        return None if volume is None else UNLIMITED
    size = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([kMGT]|[KMGT]i|)", str(limit))
    return (int(float(size[1]) * _UNITS[size[2]]) or UNLIMITED) if size else None


def _gpu_names(pod: Table) -> list[str]:
    names = [value for label, value in mapping_at(pod, "nodeSelector").items() if _GPU_LABELS.search(str(label))]
    required = mapping_at(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    for term in list_at(required, "nodeSelectorTerms"):
        for rule in map(mapping_at, list_at(term, "matchExpressions")):
            if _GPU_LABELS.search(str(rule.get("key"))) and rule.get("operator") == "In":
                names += list_at(rule, "values")
    return [str(name) for name in names]
