"""An attack's figures in words, shared by the page and the terminal."""

from dataclasses import dataclass

from brinell.analysis.basics import headline_of, image_side
from brinell.analysis.summary import Adversarial, CurvePoint, Summary
from brinell.eps import SCALES, format_eps, usual_eps
from brinell.report.wording import percent, upper_first

_FREEDOM = {
    "linf": "may change every pixel by up to eps; 1/255 is one step of an 8-bit image",
    "l2": "may change the image by up to eps in L2: the root of the summed squares of all changes",
    "l1": "may change the image by up to eps in L1: the sum of all changes, where black to white is 1",
}


@dataclass(frozen=True)
class AttackWords:
    summary: Summary
    figures: Adversarial

    @property
    def headline(self) -> CurvePoint:
        eps = headline_of(self.figures.attack, self.summary.model)
        return next(point for point in self.figures.curve if point.eps == eps)

    @property
    def headline_note(self) -> str:
        eps, usual = self.headline.eps, usual_eps(self.figures.attack.norm, image_side(self.summary.model))
        which = "which" if format_eps(eps) == format_eps(usual) else f"where {format_eps(usual)}"
        return f"The verdict uses eps {format_eps(eps)}, {which} is usual for images of this size."

    @property
    def outsider(self) -> str | None:
        """What the attacker sees, unless that is everything."""
        figures = self.summary.black_box
        return figures.access if figures and figures.access != "white-box" else None

    @property
    def title(self) -> str:
        """A single step is never called a robustness figure."""
        record = self.figures.attack
        if record.only_single_step:
            return "Right after a one-step probe"
        return {
            "targeted": "Right and safe from the target",
            "evasion": "Right and not slipped through",
            "confidence": "Confident accuracy under attack",
        }.get(record.criterion, "Accuracy under an outsider's attack" if self.outsider else "Accuracy under attack")

    @property
    def norm(self) -> str:
        return SCALES[self.figures.attack.norm].title

    @property
    def threat(self) -> str:
        access = f"black-box attack with {self.outsider} only" if self.outsider else "white-box attack"
        return f"{access} in {self.norm}"

    @property
    def freedom(self) -> str:
        return _FREEDOM[self.figures.attack.norm]

    @property
    def success(self) -> str:
        return f"{upper_first(self.figures.attack.success)}."

    @property
    def sentence(self) -> str:
        point, record, attacked = self.headline, self.figures.attack, self.figures.attacked
        if not attacked:
            return "No image was right when clean and in the attack's scope, so there was nothing to attack."
        eps = format_eps(point.eps)
        change = (
            f"Changing each pixel by up to {eps} of its range"
            if record.norm == "linf"
            else f"A change of up to {eps} in {self.norm}"
        )
        effect = {
            "untargeted": "breaks {} right answers",
            "targeted": "turns {} other right answers into the target",
            "confidence": "makes {} confident right answers wrong or unsure",
            "evasion": "gets {} caught images accepted as benign",
        }[record.criterion].format(f"{point.broken:,} of the {attacked:,}")
        return f"{change} {effect} ({percent(point.asr)})."

    def distance(self, distance: float) -> str:
        return (
            f"{distance * 255:.3g}/255" if self.figures.attack.norm == "linf" else format_eps(float(f"{distance:.3g}"))
        )

    @property
    def plain_pgd(self) -> str | None:
        plain = self.figures.plain_pgd
        if plain is None:
            return None
        luck = ", counting lucky draws as failures" if self.summary.model.random else ""
        return (
            f"At eps {format_eps(plain.eps)}, plain PGD (20 steps on the model's own gradients{luck}) "
            f"would have claimed {percent(plain.accuracy)} accuracy. "
            f"This run found at most {percent(self.headline.accuracy)}."
        )

    @property
    def audit(self) -> str | None:
        audit = self.figures.audit
        if audit is None:
            return None
        widened = (
            f"A first audit broke {audit.found_before_widening}, so the search was widened on all survivors. "
            if audit.found_before_widening
            else ""
        )
        rest = audit.survivors - audit.images
        drawn = f"{audit.images} random survivors of {audit.survivors:,}" if rest else f"all {audit.images} survivors"
        bound = (
            f" With 95% confidence it would break at most {audit.most_left:,} of the other {rest:,}." if rest else ""
        )
        which = f"{widened}A second" if widened else "An independent"
        return f"{which} audit attacked {drawn} and broke {audit.found or 'none'}.{bound}"
