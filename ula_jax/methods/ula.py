"""uLA, exactly as in the paper: a linear probe learns the shortcut, and stands in for the bias."""

import dataclasses

import jax

from ula_jax.groups import soft_confusion
from ula_jax.losses import log_conditional
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, classifier_stage
from ula_jax.methods.method import Inputs, Method
from ula_jax.models import Classifier
from ula_jax.training.inference import outputs
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Stage


def final_stage(inputs: Inputs) -> Stage:
    train_logits, validation_logits = proxy_logits(inputs)
    data = inputs.data
    joint = soft_confusion(
        train_logits, data.train.labels, data.num_classes, inputs.settings.finetune.tau
    )
    adjustment = Adjustment(
        train_bias=train_logits.argmax(axis=1),
        validation_bias=validation_logits.argmax(axis=1),
        log_prior=log_conditional(joint),
    )
    return adjusted_finetuning(inputs, adjustment)


def proxy_logits(inputs: Inputs) -> tuple[jax.Array, jax.Array]:
    """Fits the probe on the frozen backbone. Returns its training and validation logits."""
    settings, data = inputs.settings, inputs.data
    batch_size = settings.finetune.batch_size
    train, validation = (
        Split(outputs(inputs.backbone, inputs.pretrained, images, batch_size), labels)
        for images, labels in (data.train, data.validation)
    )
    # The probe shares fine-tuning's optimiser, batch size and weight decay.
    recipe = dataclasses.replace(
        settings.finetune, epochs=settings.probe.epochs, learning_rate=settings.probe.learning_rate
    )
    features = ResidentData(train, validation, data.num_classes)
    params = inputs.train(classifier_stage("probe", features, recipe, settings.seed, backbone=None))
    probe = Classifier(None, data.num_classes)
    return (
        outputs(probe, params, train.inputs, batch_size),
        outputs(probe, params, validation.inputs, batch_size),
    )


METHOD = Method(title="uLA", pretrains=True, uses_bias_labels=False, final_stage=final_stage)
