"""The zoo's models, as PyTorch and transformers define them, each with an example input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import transformers
from torch import nn

TOKENS = 32
TEXT = "The lighthouse keeper counted the ships that passed each night, and wrote their names down."
Example = dict[str, torch.Tensor]


class FirstOutput(nn.Module):
    """Takes inputs in order, and returns one tensor, as every exporter wants."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, torch.Tensor) else result[0]


class UNet(nn.Module):
    """Two levels: one goes up by a transposed convolution, the other by bilinear interpolation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([_block(3, width), _block(width, 2 * width)])
        self.bottom = _block(2 * width, 4 * width)
        self.spread = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up = nn.ModuleList([_block(4 * width, 2 * width), _block(3 * width, width)])
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        fine = self.down[0](pixel_values)
        coarse = self.down[1](nn.functional.max_pool2d(fine, 2, 2))
        x = self.spread(self.bottom(nn.functional.max_pool2d(coarse, 2, 2)))
        x = self.up[0](torch.cat([x, coarse], 1))
        x = nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return self.head(self.up[1](torch.cat([x, fine], 1)))


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def photograph(side: int) -> Example:
    from skimage import data, transform

    pixels = (transform.resize(data.astronaut(), (side, side)) - 0.45) / 0.25
    return {"pixel_values": torch.tensor(pixels.transpose(2, 0, 1)[None].copy()).float()}


def sentence(repository: str) -> Example:
    """Padded, so that the attention mask has work to do."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokens = tokenizer(TEXT, padding="max_length", max_length=TOKENS, return_tensors="pt")
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def spectrogram(frames: int) -> Example:
    """Of a buzz that rises and falls in pitch and loudness, over faint noise."""
    time = np.arange(frames * 160) / 16000
    phase = 2 * np.pi * (140 * time + 12 * np.sin(3 * time))
    buzz = sum(np.sin(n * phase) / n for n in range(1, 20)) * np.sin(7 * time) ** 2
    sound = 0.1 * buzz + np.random.default_rng(0).normal(0, 0.002, len(time))
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000)
    return {"input_features": torch.tensor(features["input_features"][0][None, :, :frames])}


def _pretrained(kind: type, repository: str, shrunk: dict | None, **options: object) -> nn.Module:
    if shrunk is None:
        return kind.from_pretrained(repository, dtype=torch.float32, **options)
    config = transformers.AutoConfig.from_pretrained(repository, **shrunk, **options)
    return kind(config).float()


def _settled(model: nn.Module, example: Example) -> tuple[nn.Module, Example]:
    """Give batch norms the example's statistics. Without any, a random network's signal dies."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(**example)
    return model, example


_SMALL_ENCODER = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2}


def resnet50(small: bool) -> tuple[nn.Module, Example]:
    shrunk = {"depths": [1, 1], "hidden_sizes": [32, 64], "embedding_size": 16} if small else None
    if shrunk:
        shrunk |= {"out_features": None, "out_indices": None}
    model = _pretrained(transformers.ResNetForImageClassification, "microsoft/resnet-50", shrunk)
    return model, photograph(64 if small else 224)


def vit_b(small: bool) -> tuple[nn.Module, Example]:
    shrunk = _SMALL_ENCODER | {"intermediate_size": 128, "image_size": 64} if small else None
    kind = transformers.ViTForImageClassification
    return _pretrained(kind, "google/vit-base-patch16-224", shrunk), photograph(
        64 if small else 224
    )


def dinov2_small(small: bool) -> tuple[nn.Module, Example]:
    shrunk = _SMALL_ENCODER | {"out_features": None, "out_indices": None} if small else None
    model = _pretrained(transformers.Dinov2Model, "facebook/dinov2-small", shrunk)
    return model, photograph(56 if small else 224)


def whisper_tiny_encoder(small: bool) -> tuple[nn.Module, Example]:
    """On five seconds of sound, with that much of its position table."""
    shrunk = {"encoder_layers": 2, "decoder_layers": 1, "d_model": 96, "encoder_ffn_dim": 128}
    whole = _pretrained(transformers.WhisperModel, "openai/whisper-tiny", shrunk if small else None)
    encoder, positions = whole.encoder, 32 if small else 250
    encoder.config.max_source_positions = positions
    table = encoder.embed_positions.weight[:positions]
    encoder.embed_positions = nn.Embedding.from_pretrained(table)
    return encoder, spectrogram(2 * positions)


def distilbert(small: bool) -> tuple[nn.Module, Example]:
    repository = "distilbert/distilbert-base-uncased"
    shrunk = {"n_layers": 2, "dim": 64, "n_heads": 2, "hidden_dim": 128} if small else None
    return _pretrained(transformers.DistilBertModel, repository, shrunk), sentence(repository)


def t5_small_encoder(small: bool) -> tuple[nn.Module, Example]:
    repository = "google-t5/t5-small"
    shrunk = {"num_layers": 2, "d_model": 64, "d_kv": 32, "num_heads": 2, "d_ff": 128}
    model = _pretrained(transformers.T5EncoderModel, repository, shrunk if small else None)
    return model, sentence(repository)


def smollm2_135m(small: bool) -> tuple[nn.Module, Example]:
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    shrunk = _SMALL_ENCODER | {"num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 128}
    kind = transformers.LlamaForCausalLM
    model = _pretrained(kind, repository, shrunk if small else None, use_cache=False)
    return model, sentence(repository)


def mobilenet_v2(small: bool) -> tuple[nn.Module, Example]:
    config = transformers.MobileNetV2Config(depth_multiplier=0.25 if small else 1, num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(config)
    return _settled(model, photograph(96 if small else 224))


def swin(small: bool) -> tuple[nn.Module, Example]:
    shrunk = {"image_size": 56, "embed_dim": 32, "depths": [2, 1], "num_heads": [1, 2]}
    config = transformers.SwinConfig(**(shrunk if small else {}), num_labels=1000)
    model, example = transformers.SwinForImageClassification(config), photograph(config.image_size)
    # Each layer chooses its window with a tensor, on which torch.export stops: choose once, here.
    model(**example)
    for layer in model.modules():
        if hasattr(layer, "set_shift_and_window_size"):
            layer.window_size, layer.shift_size = int(layer.window_size), int(layer.shift_size)
            layer.set_shift_and_window_size = lambda resolution: None
    return model, example


def segformer(small: bool) -> tuple[nn.Module, Example]:
    shrunk = {"depths": [1] * 4, "decoder_hidden_size": 32}
    config = transformers.SegformerConfig(**(shrunk if small else {}), num_labels=19)
    model = transformers.SegformerForSemanticSegmentation(config)
    return _settled(model, photograph(64 if small else 224))


def unet(small: bool) -> tuple[nn.Module, Example]:
    return _settled(UNet(8 if small else 32), photograph(32 if small else 96))


@dataclass(frozen=True)
class Entry:
    title: str
    build: Callable[[bool], tuple[nn.Module, Example]]
    """With True, a copy of one or two narrow layers and random weights."""
    pretrained: bool = True
    core_ml: bool = False

    def load(self, small: bool) -> tuple[nn.Module, Example]:
        torch.manual_seed(0)
        model, example = self.build(small)
        return FirstOutput(model, list(example)).eval(), example


ZOO = {
    entry.build.__name__: entry
    for entry in (
        Entry("ResNet-50", resnet50, core_ml=True),
        Entry("ViT-B", vit_b),
        Entry("DINOv2-small", dinov2_small),
        Entry("Whisper-tiny encoder", whisper_tiny_encoder, core_ml=True),
        Entry("DistilBERT", distilbert),
        Entry("T5-small encoder", t5_small_encoder),
        Entry("SmolLM2-135M", smollm2_135m),
        Entry("MobileNetV2", mobilenet_v2, pretrained=False, core_ml=True),
        Entry("Swin-T", swin, pretrained=False),
        Entry("SegFormer-B0", segformer, pretrained=False),
        Entry("U-Net", unet, pretrained=False, core_ml=True),
    )
}
