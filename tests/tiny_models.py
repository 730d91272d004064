"""A tiny random model of each family, saved as a Hugging Face folder."""

import string

import torch
import transformers as hf

LETTERS = string.ascii_lowercase
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS)]
LAYERS = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "initializer_range": 0.2,
}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 64}
TOKENS = {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
PICTURE = LAYERS | {"image_size": 32, "patch_size": 8}
HALVES = {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}
# By name: the class, and its config's settings.
MODELS = {
    "bert": ("BertModel", TEXT),
    "masked": ("RobertaForMaskedLM", TEXT),
    "classifier": ("BertForSequenceClassification", TEXT),
    "tagger": ("BertForTokenClassification", TEXT),
    "answerer": ("BertForQuestionAnswering", TEXT),
    "vit": ("ViTForImageClassification", PICTURE),
    "detector": (
        "YolosForObjectDetection",
        PICTURE | {"image_size": [32, 32], "num_detection_tokens": 4},
    ),
    "dinov2": ("Dinov2Model", PICTURE),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        HALVES
        | TOKENS
        | {"d_model": 16, "max_source_positions": 20, "vocab_size": 8, "decoder_start_token_id": 2},
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        LAYERS | {"conv_dim": [8, 8], "conv_stride": [20, 20], "conv_kernel": [20, 20]},
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": len(WORDS), "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1},
    ),
    "clip": (
        "CLIPModel",
        {"text_config": TEXT | TOKENS, "vision_config": PICTURE, "projection_dim": 8},
    ),
    "segmenter": (
        "SegformerForSemanticSegmentation",
        {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [2], "hidden_sizes": [8]}
        | {"patch_sizes": [7], "strides": [4], "num_attention_heads": [1], "mlp_ratios": [2]}
        | {"decoder_hidden_size": 8, "image_size": 32},
    ),
    "gpt2": (
        "GPT2LMHeadModel",
        TOKENS | {key: size for key, size in TEXT.items() if key != "intermediate_size"},
    ),
    "llama": ("LlamaForCausalLM", TEXT | TOKENS | {"num_key_value_heads": 1}),
}


def build(name):
    class_name, settings = MODELS[name]
    kind = getattr(hf, class_name)
    torch.manual_seed(0)
    return kind(kind.config_class(**settings)).eval()


def save(name, folder, model=None):
    hf.logging.disable_progress_bar()
    model = model or build(name)
    model.save_pretrained(folder)
    if model.main_input_name == "input_ids":
        vocabulary = {word: index for index, word in enumerate(WORDS)}
        hf.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder
