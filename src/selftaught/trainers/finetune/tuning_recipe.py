"""Which weights tuning changes, and at what learning rates."""

from dataclasses import dataclass, field, replace

from ...models.inputs.arrays import TOKENS_PER_ROW
from ...models.tasks import Task
from ...nn import BiLM, Transformer
from ...options import Options
from ...training.optimiser import Group
from ..latent.sizes import example_flops
from ..text.recipes import token_flops

TRANSFORMER_LR = 3e-4  # at a width of 384 and six layers
HEAD_LR = 1e-3
MIX_LR = 0.03  # for an ELMo's scalar mix
WEIGHT_DECAY = 0.01


@dataclass
class Recipe:
    body: Group
    flops: float  # of one token's forward pass
    epochs: tuple[int, int]  # the fewest and the most, by default
    frozen_blocks: int = 0
    task_groups: list[Group] = field(default_factory=list)  # weights of the body that are learned even if it is frozen
    head_lr: float = HEAD_LR
    batch_size: int | None = None  # by default it follows from the rows' lengths


def recipe_for(task: Task, options: Options) -> Recipe:
    """--lr is the body's peak learning rate, and the others keep their ratio to it."""
    recipe = replace(_default_recipe(task), batch_size=options.batch_size)
    if options.lr is not None:
        scale = options.lr / recipe.body.lr
        recipe.body.lr = options.lr
        recipe.head_lr *= scale
        for group in recipe.task_groups:
            group.lr *= scale
    return recipe


def _default_recipe(task: Task) -> Recipe:
    """A task that compares two texts needs every block, tuned more gently. Others gain little from the lower half."""
    body = task.checkpoint.network.body
    config = body.config
    if isinstance(body, Transformer):
        lr = TRANSFORMER_LR * min(384 / config.width * (6 / config.layers) ** 0.5, 2)
        if len(task.settings.text_columns) == 2 and not task.per_token:
            return Recipe(Group(list(body.blocks.parameters()), lr / 2, WEIGHT_DECAY), token_flops(config), (2, 2))
        frozen = max(config.layers - max(config.layers // 2, 3), 0)
        group = Group(list(body.blocks[frozen:].parameters()), lr, WEIGHT_DECAY)
        return Recipe(group, token_flops(config), (2, 3), frozen)
    if isinstance(body, BiLM):
        weights = [*body.words.parameters(), *body.directions.parameters()]
        group = Group(weights, 1e-3 * 128 / max(config.projection, 128), WEIGHT_DECAY)
        return Recipe(group, token_flops(config), (2, 6), task_groups=[Group([body.mix], MIX_LR)])
    encoder_flops = example_flops(body) / 2
    return Recipe(Group(list(body.encoder.parameters()), 1e-3, WEIGHT_DECAY), encoder_flops / TOKENS_PER_ROW, (5, 30))
