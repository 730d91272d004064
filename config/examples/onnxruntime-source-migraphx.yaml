# Two branches of the ROCm fork of ONNX Runtime, built with MIGraphX.
# The build needs ROCm and MIGraphX in /opt/rocm. Its wheel takes the stock onnxruntime's place.
models:
  - {id: google-bert/bert-base-cased, family: bert, opset: 16}
  - {id: google-bert/bert-large-cased, family: bert, opset: 16}

branches:
  - name: main
    git: &rocm
      url: https://github.com/ROCm/onnxruntime.git
      ref: main
      build: >-
        ./build.sh --config Release --build_wheel --parallel --skip_tests
        --allow_running_as_root --use_migraphx --migraphx_home /opt/rocm
      wheel: build/Linux/Release/dist/*.whl
  - name: rocm7.2_internal_testing
    git: {<<: *rocm, ref: rocm7.2_internal_testing}
    models: {bert: {opset: 18}} # the whole family

devices:
  - {name: migraphx-fp16, target: migraphx, precision: fp16}
