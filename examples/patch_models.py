"""Runs three pretrained models before and after `ckgen.torch.patch`, and compares their predictions.

    pip install -e '.[examples]'
    python examples/patch_models.py

The weights, about 650 MB, come from Hugging Face. It uses a GPU if there is one, else the CPU back end.
"""

import sys

import matplotlib.cbook
import matplotlib.image
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import ckgen

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = 1e-4  # of the largest logit; each layer's rounding adds up over a model

# Each of the three loaders gives a model, a function for its logits, and one that names a class or token.


def gpt2(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    prompt = tokenizer("The Eiffel Tower stands in the city of", return_tensors="pt").to(DEVICE)
    return model, lambda: model(**prompt).logits[0], tokenizer.decode


def t5(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    prompt = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt").to(DEVICE)
    start = [model.config.decoder_start_token_id, *tokenizer.encode("Das Haus ist", add_special_tokens=False)]
    so_far = torch.tensor([start], device=DEVICE)
    return model, lambda: model(**prompt, decoder_input_ids=so_far).logits[0], tokenizer.decode


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu_()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu_()


def resnet18(name):
    """ResNet-18 under timm's names for its weights, which spares installing timm and torchvision."""
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.stem = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for index, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        layer = nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
        model.add_module(f"layer{index}", layer)
    model.pool, model.fc = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(512, 1000)
    model.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))

    photo = torch.tensor(matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg", False)))
    photo = (photo / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    batch = nn.functional.interpolate(photo.permute(2, 0, 1)[None], 224, mode="bilinear", antialias=True)
    return model, lambda: model(batch.to(DEVICE)), "ImageNet class {}".format


MODELS = {"distilbert/distilgpt2": gpt2, "google-t5/t5-small": t5, "timm/resnet18.a1_in1k": resnet18}


@torch.inference_mode()
def compare(name):
    """Prints a model's predictions before and after the patch. True if they agree and ckgen made them."""
    model, logits, label = MODELS[name](name)
    model.to(DEVICE).eval()
    before = logits()
    report = ckgen.torch.patch(model, strict=True)
    start = ckgen.launch_count()
    after = logits()
    launches = ckgen.launch_count() - start

    tops = [result.topk(3).indices for result in (before, after)]
    difference, largest = (after - before).abs().max().item(), before.abs().max().item()
    print(f"{name}\n{report}")
    for title, top in zip(("PyTorch", "ckgen"), tops, strict=True):
        print(f"{title:>7}: {[label(index) for index in top[-1].tolist()]}")
    print(f"{launches} launches; logits up to {largest:.1f} differ by at most {difference:.1e}\n")
    return launches > 0 and torch.equal(*tops) and difference <= TOLERANCE * largest


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False  # its rounding would hide the difference that is measured here
    if failed := [name for name in MODELS if not compare(name)]:
        sys.exit(f"the results differ for {', '.join(failed)}")
