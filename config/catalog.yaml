# Short names for `id`. An entry's other keys are defaults, also for a model given by its Hub id.
# Masked-LM checkpoints are timed as bare encoders, as ONNX Runtime's own benchmark times them.
models:
  bert-base-cased: &bert
    id: google-bert/bert-base-cased
    family: bert
    task: feature-extraction
    inputs: [input_ids, attention_mask, token_type_ids]
    opset: 18
  bert-base-uncased: {<<: *bert, id: google-bert/bert-base-uncased}
  bert-large-cased: {<<: *bert, id: google-bert/bert-large-cased}
  distilbert-base-uncased: &encoder
    id: distilbert/distilbert-base-uncased
    family: distilbert
    task: feature-extraction
    inputs: [input_ids, attention_mask]
    opset: 18
  roberta-base: {<<: *encoder, id: FacebookAI/roberta-base, family: roberta}
  distilbert-squad: {id: distilbert/distilbert-base-cased-distilled-squad, family: distilbert}
  minilm: {id: sentence-transformers/all-MiniLM-L6-v2, family: minilm}
  vit-base: {id: google/vit-base-patch16-224, family: vit}
  dinov2-small: {id: facebook/dinov2-small, family: dinov2}
  resnet-50: {id: microsoft/resnet-50, family: resnet}
  whisper-tiny: {id: openai/whisper-tiny, family: whisper}
  wav2vec2-base: {id: facebook/wav2vec2-base-960h, family: wav2vec2}
  t5-small: {id: google-t5/t5-small, family: t5}
  distilgpt2: {id: distilbert/distilgpt2, family: gpt2}
  gpt2: {id: openai-community/gpt2, family: gpt2}
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M-Instruct, family: llama}

# For `id: suite:NAME`.
suites:
  bert: [bert-base-cased, bert-large-cased]
  encoders: [bert-base-cased, distilbert-squad, minilm, roberta-base]
  vision: [vit-base, dinov2-small, resnet-50]
  audio: [whisper-tiny, wav2vec2-base]
  language: [t5-small, distilgpt2, smollm2-135m]
  small: [minilm, dinov2-small, whisper-tiny, distilgpt2]
