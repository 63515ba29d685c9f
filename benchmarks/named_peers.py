"""Other libraries' versions of the named attacks, at the settings of ours.

Each function takes a Task and returns images, or None where the library has no such attack.
"""

# Each library is imported when it is asked for, so that the others need not be installed.
# ruff: noqa: PLC0415

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn

from brinell.core.norms import Norm


@dataclass(frozen=True)
class Task:
    model: nn.Module
    images: Tensor
    labels: Tensor
    class_count: int
    norm: Norm
    eps: float
    method: Any
    seed: int

    @property
    def norm_title(self) -> str:
        return self.norm.name.capitalize()

    @property
    def targets(self) -> int:
        return min(self.method.targets, self.class_count - 1)

    @property
    def apgd_loss(self) -> str:
        return self.method.family.removeprefix("apgd-")

    def restarted(self, attack: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """For libraries without restarts: run again on what survives, as their users would."""
        points, left = self.images.clone(), torch.arange(len(self.images), device=self.images.device)
        for _ in range(getattr(self.method, "restarts", 1)):
            if len(left):
                points[left] = attack(self.images[left], self.labels[left]).detach()
                with torch.no_grad():
                    left = left[self.model(points[left]).argmax(1) == self.labels[left]]
        return points


def pyautoattack(task: Task) -> Tensor | None:
    from pyautoattack import AutoAttack

    ours = task.method
    member = {"fab": "fab-t"}.get(ours.family, ours.family)
    if member not in ("apgd-ce", "apgd-dlr", "apgd-t", "fab-t", "square", "autoattack"):
        return None
    peer = AutoAttack(task.model, eps=task.eps, norm=task.norm_title, seed=task.seed, device=task.images.device)
    for part in (peer.apgd, peer.apgd_targeted, peer.fab):
        part.n_iter = part.n_iter_orig = getattr(ours, "steps", part.n_iter)
        part.n_restarts = getattr(ours, "restarts", part.n_restarts)
        if getattr(ours, "targets", None):
            part.n_target_classes = task.targets
    for part in (peer.apgd, peer.apgd_targeted):
        # Its constructor derives the checkpoints from the step count.
        part.n_iter_2, part.n_iter_min, part.size_decr = (max(int(x * part.n_iter), 1) for x in (0.22, 0.06, 0.03))
    peer.square.n_queries = getattr(ours, "queries", peer.square.n_queries)
    if member != "autoattack":
        peer.attacks_to_run = [member]
    return peer.run_standard_evaluation(task.images, task.labels, batch_size=len(task.images))[0]


def foolbox(task: Task) -> Tensor | None:
    from foolbox import PyTorchModel, attacks

    ours, title = task.method, task.norm_title
    match ours.family:
        case "fgsm":
            attack = getattr(attacks, f"{title}FastGradientAttack")()
        case "bim" | "pgd":
            kind = "SparseL1Descent" if title == "L1" else f"{title}ProjectedGradientDescent"
            attack = getattr(attacks, f"{kind}Attack")(
                rel_stepsize=ours.step, steps=ours.steps, random_start=ours.family == "pgd"
            )
        case "cw" if title == "L2":
            attack = attacks.L2CarliniWagnerAttack(ours.searches, ours.l2_steps, ours.rate, initial_const=ours.c)
        case "fmn":
            attack = getattr(attacks, f"{title.replace('inf', 'Inf')}FMNAttack")(
                steps=ours.steps, max_stepsize=ours.first_step(task.norm), gamma=ours.gamma
            )
        case _:
            return None
    model = PyTorchModel(task.model, bounds=(0, 1), device=task.images.device)
    return task.restarted(lambda images, labels: attack(model, images, labels, epsilons=task.eps)[1])


def adv_lib(task: Task) -> Tensor | None:
    if "visdom" not in sys.modules and not find_spec("visdom"):
        # It imports this plotting library, and does not use it here.
        sys.modules["visdom"] = MagicMock()
    from adv_lib import attacks

    ours, data, order = task.method, (task.model, task.images, task.labels), task.norm.order
    match ours.family:
        case "bim" | "pgd" if order == math.inf:
            starts = {"random_init": ours.family == "pgd", "restarts": getattr(ours, "restarts", 1)}
            return attacks.pgd_linf(*data, task.eps, steps=ours.steps, relative_step_size=ours.step, **starts)
        case "cw" if order == 2:
            search = {"initial_const": ours.c, "binary_search_steps": ours.searches}
            return attacks.carlini_wagner_l2(*data, learning_rate=ours.rate, max_iterations=ours.l2_steps, **search)
        case "apgd-ce" | "apgd-dlr" | "apgd-t":
            runs = {"n_iter": ours.steps, "n_restarts": ours.restarts, "use_large_reps": order == 1}
            if ours.family == "apgd-t":
                return attacks.apgd_targeted(*data, task.eps, order, num_targets=task.targets, **runs)
            return attacks.apgd(*data, task.eps, order, loss_function=task.apgd_loss, **runs)
        case "fab":
            return attacks.fab(*data, order, ours.steps, task.eps, restarts=task.targets, targeted_restarts=True)
        case "fmn":
            return attacks.fmn(*data, order, False, ours.steps, ours.first_step(task.norm), None, ours.gamma)
    return None


def torchattacks(task: Task) -> Tensor | None:
    import torchattacks as attacks

    ours, model, title = task.method, task.model, task.norm_title
    common = {"norm": title, "eps": task.eps, "seed": task.seed}
    match ours.family, title:
        case "fgsm", "Linf":
            attack = attacks.FGSM(model, task.eps)
        case "bim" | "pgd", "Linf" | "L2":
            kind = attacks.PGD if title == "Linf" else attacks.PGDL2
            return task.restarted(kind(model, task.eps, ours.step * task.eps, ours.steps, ours.family == "pgd"))
        case "apgd-ce" | "apgd-dlr", "Linf" | "L2":
            attack = attacks.APGD(model, steps=ours.steps, n_restarts=ours.restarts, loss=task.apgd_loss, **common)
        case "apgd-t", "Linf" | "L2":
            attack = attacks.APGDT(
                model, steps=ours.steps, n_restarts=ours.restarts, n_classes=task.targets + 1, **common
            )
        case "fab", _:
            attack = attacks.FAB(model, steps=ours.steps, multi_targeted=True, n_classes=task.targets + 1, **common)
        case "square", "Linf" | "L2":
            attack = attacks.Square(model, n_queries=ours.queries, p_init=ours.area, resc_schedule=False, **common)
        case _:
            return None
    return attack(task.images, task.labels)


def art(task: Task) -> Tensor | None:
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    ours, shape, device = task.method, task.images.shape[1:], "gpu" if task.images.is_cuda else "cpu"
    loss = nn.CrossEntropyLoss()
    model = PyTorchClassifier(task.model, loss, shape, task.class_count, clip_values=(0, 1), device_type=device)
    common = {"norm": task.norm.order, "eps": task.eps, "batch_size": len(task.images)}
    match ours.family:
        case "fgsm":
            attack = evasion.FastGradientMethod(model, eps_step=task.eps, **common)
        case "bim" | "pgd":
            walk = {"eps_step": ours.step * task.eps, "max_iter": ours.steps}
            starts = getattr(ours, "restarts", 0)
            attack = evasion.ProjectedGradientDescent(model, num_random_init=starts, verbose=False, **walk, **common)
        case "apgd-ce" | "apgd-dlr":
            kind = {"ce": "cross_entropy", "dlr": "difference_logits_ratio"}[task.apgd_loss]
            walk = {"eps_step": 2 * task.eps, "max_iter": ours.steps, "nb_random_init": ours.restarts}
            attack = evasion.AutoProjectedGradientDescent(model, loss_type=kind, verbose=False, **walk, **common)
        case _:
            return None
    return torch.from_numpy(attack.generate(task.images.cpu().numpy(), task.labels.cpu().numpy())).to(task.images)


PEERS = {peer.__name__: peer for peer in (pyautoattack, foolbox, adv_lib, torchattacks, art)}
