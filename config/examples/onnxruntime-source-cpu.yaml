# ONNX Runtime's main branch, built from source, against a release.
# The build needs CMake, a C++ compiler and the network, and is done once for each commit.
# `paceline run --update` follows the branch.
models:
  - {id: google-bert/bert-base-cased, family: bert}
  - {id: google-bert/bert-large-cased, family: bert}

branches:
  - {name: release, pip: [onnxruntime==1.32.0]}
  - name: main
    git:
      url: https://github.com/microsoft/onnxruntime.git
      ref: main
      build: >-
        ./build.sh --config Release --build_wheel --parallel --skip_tests
        --allow_running_as_root
      wheel: build/Linux/Release/dist/*.whl

devices:
  - {name: cpu, threads: 2}
