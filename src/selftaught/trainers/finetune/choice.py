"""Which trainer the labelled rows call for."""

from ...errors import UserError
from ...options import Options
from ..classifier.trainer import FewLabelTrainer
from ..driver import Base
from ..session import Session
from .base import TaskTrainer, tuning_flags
from .labelled import read_labelled
from .trainer import FineTuner


def trainer_for(session: Session, options: Options, base: Base) -> TaskTrainer:
    if base.checkpoint.is_gan:
        raise UserError(f"`finetune` does not suit {base.name}: a GAN has no encoder. Train an autoencoder or a VAE.")
    if options.freeze and tuning_flags(options):
        given = " and ".join(tuning_flags(options))
        raise UserError(f"--freeze leaves the body untuned, so {given} would do nothing. Give one or the other.")
    if not base.checkpoint.reads_text:
        session.runtime.keep_to_torch()
    session.runtime.fit_to(session.budget.minutes)
    data = read_labelled(session, base.checkpoint, base.name, options)
    return (FewLabelTrainer if data.cross_validates else FineTuner)(session, options, base, data)
