"""The eight questions to ask of any robustness figure, answered from what the run did."""

from brinell.analysis.certified.checklist import certification_answer
from brinell.analysis.certified.layout import CertifiedFigures
from brinell.analysis.summary import Adversarial, CheckItem
from brinell.errors import some
from brinell.store.records import Header

_ENOUGH_RADII = 3


def checklist(header: Header, adversarial: Adversarial | None, certified: CertifiedFigures) -> list[CheckItem]:
    answers = _about_attack(header, adversarial) if adversarial else {}
    answers["certification"] = certification_answer(certified)
    answers["unknown inputs"] = _unknown_inputs(header)
    topics = ("attacks", "strength", "radii", "metrics", "randomness", "masking", "certification", "unknown inputs")
    return [
        CheckItem(topic=topic, met=met, answer=answer)
        for topic in topics
        for met, answer in [answers.get(topic, (False, "No attack was run."))]
    ]


def _unknown_inputs(header: Header) -> tuple[bool, str]:
    if header.access == "labels":
        return False, "Labels alone cannot show whether they could be turned away."
    if header.ood and not header.ood_generated:
        return True, f"Tested on {some([*header.ood])}."
    return False, f"{'Only generated ones' if header.ood else 'None'} were tested: add --ood DATA."


def _about_attack(header: Header, adversarial: Adversarial) -> dict[str, tuple[bool, str]]:
    radii = sum(eps > 0 for eps in adversarial.attack.eps)
    unaudited = _never_audits(adversarial) or header.access != "white-box"
    searched = adversarial.attacked and (adversarial.audit or _nothing_left(adversarial) or unaudited)
    unsearched = dict.fromkeys(("attacks", "strength", "masking"), (False, "No image was searched at any radius."))
    return {
        "attacks": _attacks(header, adversarial),
        "strength": _strength(adversarial),
        "radii": (radii >= _ENOUGH_RADII, f"{radii} tested; {_ENOUGH_RADII} or more show how fast accuracy falls."),
        "metrics": (
            adversarial.attacked > 0,
            "Clean accuracy, accuracy under attack and attack success, each with counts and an interval."
            if adversarial.attacked
            else "No image could be attacked, so attack success is undefined.",
        ),
        "randomness": _randomness(header, adversarial),
        "masking": _masking(header, adversarial),
    } | ({} if searched and radii else unsearched)


def _never_audits(adversarial: Adversarial) -> bool:
    return adversarial.attack.effort == "quick" or adversarial.attack.version < 2


def _nothing_left(adversarial: Adversarial) -> bool:
    radii = [point for point in adversarial.curve if point.eps]
    return bool(radii) and radii[0].broken == adversarial.attacked


def _attacks(header: Header, adversarial: Adversarial) -> tuple[bool, str]:
    record, audit = adversarial.attack, adversarial.audit
    used = f"{', '.join(record.names)}{', then AutoAttack on the survivors' if record.effort == 'thorough' else ''}"
    if header.access != "white-box":
        return False, f"{', '.join(record.names)}, with {header.access} only: an outsider's view, not the worst case."
    if not header.model.has_gradients:
        return False, f"{used}, by random search alone, as the model gives no gradient."
    if record.only_single_step:
        return False, f"{used} alone. One step is a probe; the least that counts is PGD and a black-box attack."
    if audit:
        return True, f"Every image by {used}; a sample by PGD, targeted APGD and the black-box Square."
    if _nothing_left(adversarial):
        return True, f"{used}, which left no survivor for another attack."
    return False, f"{used}, with no second opinion on any survivor."


def _strength(adversarial: Adversarial) -> tuple[bool, str]:
    audit = adversarial.audit
    if audit:
        return not audit.significant, f"An independent audit broke {audit.found} of {audit.images} random survivors."
    if _nothing_left(adversarial):
        return True, "No image survived, so a stronger attack has nothing to find."
    return False, "The survivors were not audited."


def _randomness(header: Header, adversarial: Adversarial) -> tuple[bool, str]:
    if header.model.unstable or any(finding.kind == "unstable" for finding in adversarial.findings):
        return False, "The model's scores for one image vary, and each verdict rests on one call."
    model = "is random, and failures were scored on fresh draws" if header.model.random else "showed no randomness"
    return True, f"The seed is fixed at {header.seed}. The model {model}."


def _masking(header: Header, adversarial: Adversarial) -> tuple[bool, str]:
    findings = adversarial.findings
    if header.access != "white-box":
        return True, "No gradient was used, so none could mislead."
    if any(finding.kind == "black-box" for finding in findings):
        return False, "Queries alone broke images that gradients had not."
    if any(finding.doubt for finding in findings):
        return False, "Found, and not shown to be overcome."
    if "auto" not in adversarial.attack.names:
        return False, "The chosen attacks do not probe for it: add auto to --attacks."
    if findings:
        return True, "Found and answered, as set out below."
    if _nothing_left(adversarial):
        return True, "Every image was broken, so no gradient hid a failure."
    if adversarial.attack.version < 2:
        return not adversarial.random_searched, "Random search was compared with the gradients on a few survivors."
    return True, "No sign of it: gradients flowed, did better than random search, and won when eps had no limit."
