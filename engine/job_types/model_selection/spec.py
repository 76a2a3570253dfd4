"""The spec of `model_selection`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.fitting.search import Convergence
from engine.planning.auto import Effort
from engine.planning.base_specs import EstimatingSpec
from engine.planning.models import ModelSpec
from engine.resampling.spec import Resampling


class ModelSelectionSpec(EstimatingSpec):
    """Choose among models and their grids, and estimate how well that whole procedure does."""

    kind: Literal["model_selection"]
    models: Annotated[list[ModelSpec], Field(min_length=1, max_length=100)] | None = None
    """Default: the models of the default search, sized to the table and to `effort`."""
    outer: Resampling = Resampling()
    """Default: five folds without `models`, and otherwise ten."""
    final: Literal["refit", "most_frequent", "best_outer_split"] = "refit"
    """Which candidate is fitted on all rows: the winner of a new search there, which is what the nested estimate
    describes; the one that the outer splits chose most often; or the choice of the best-scoring outer split."""
    stop_when_converged: Convergence | None = None
    effort: Effort = "standard"
    """How many candidates the default search tries, and how many rounds a race runs. It does not depend on elapsed
    time, so a spec always gives the same numbers."""
    blend: bool | None = None
    """Whether a weighted mean of candidates may win. Default: on without `models`."""
    race: bool | None = None
    """Whether clearly worse candidates are pruned early. Default: on without `models`."""

    @property
    def exhaustive_search_field(self) -> str | None:
        """The name of a field, if any, whose selection rule needs the complete score of every single candidate."""
        fields = {
            "rule": self.rule != "best",
            "final": self.final != "refit",
            "stop_when_converged": self.stop_when_converged,
        }
        return next((name for name, is_set in fields.items() if is_set), None)

    @model_validator(mode="after")
    def _validate_selection_rule(self) -> Self:
        if (self.blend or self.race) and self.exhaustive_search_field:
            raise ValueError(
                f"{'blend' if self.blend else 'race'} cannot be combined with this {self.exhaustive_search_field}"
            )
        return self
