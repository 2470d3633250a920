name: rocbuild
description: Build verified ROCm wheels of an inference engine on a runner with no GPU and no ROCm

inputs:
  profile:
    description: A bundled profile's name, or a TOML file. When empty, rocbuild is only put on PATH.
  archs:
    description: The GPUs to build for, such as "gfx906, gfx1100"
  version:
    description: The engine's release
  source:
    description: A tree, an archive or a git URL, in place of the profile's source
  ref:
    description: A git commit, tag or branch
  rocm:
    description: The ROCm version to build for
  torch:
    description: The torch version to build for
  only-arch:
    description: Compile this one of the archs into the remote cache, and write no wheel
  selftest:
    description: Whether to run the wheels' kernels in the emulator, and fail on a wrong one
    default: "false"
  remote-cache:
    description: A ccache remote storage URL, such as file:/folder or redis://host
  output:
    description: The folder for the wheels
    default: dist
  working-directory:
    description: The folder that relative paths start from
    default: .
  python-version:
    description: The Python that runs rocbuild, and that the wheels are for. A version, or an interpreter's path.
    default: "3.12"
  cache:
    description: Whether to keep the toolchain in the Actions cache; auto means only on GitHub's own runners
    default: auto

outputs:
  report:
    description: The path of the build's JSON report
    value: ${{ steps.build.outputs.report }}

runs:
  using: composite
  steps:
    # setup-python's interpreters run only on the runner's own Ubuntu, and only in its own tool folder.
    - id: uv
      uses: astral-sh/setup-uv@v7
      with:
        version: ">=0.13,<1"
        enable-cache: false
        ignore-empty-workdir: true

    - name: Install rocbuild
      id: install
      shell: bash
      env:
        UV: ${{ steps.uv.outputs.uv-path }}
        INPUT_PYTHON: ${{ inputs.python-version }}
      run: |
        home="$RUNNER_TEMP/rocbuild"
        mkdir -p "$home/bin"
        cd "$home" # away from the uv settings of the job's own project
        "$UV" venv --quiet --clear --no-project --python="$INPUT_PYTHON" "$home/venv"
        "$UV" pip install --quiet --python="$home/venv" "$GITHUB_ACTION_PATH/../../.."
        # Only rocbuild goes on PATH, so later steps keep their own python, cmake and ninja.
        ln -sf "$home/venv/bin/rocbuild" "$home/bin/rocbuild"
        echo "$home/bin" >> "$GITHUB_PATH"

    - name: Plan
      id: plan
      if: inputs.profile != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_ARCHS: ${{ inputs.archs }}
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_SOURCE: ${{ inputs.source }}
        INPUT_REF: ${{ inputs.ref }}
        INPUT_ROCM: ${{ inputs.rocm }}
        INPUT_TORCH: ${{ inputs.torch }}
        CONTAINER: ${{ job.container.id }}
      run: |
        # In a container the checkout belongs to another user, and git would refuse to read it.
        if [ -n "$CONTAINER" ] && command -v git > /dev/null; then
          git config --global --add safe.directory '*'
        fi
        home="$RUNNER_TEMP/rocbuild"
        options=(
          ${INPUT_ARCHS:+"--arch=$INPUT_ARCHS"}
          ${INPUT_VERSION:+"--version=$INPUT_VERSION"}
          ${INPUT_SOURCE:+"--source=$INPUT_SOURCE"}
          ${INPUT_REF:+"--ref=$INPUT_REF"}
          ${INPUT_ROCM:+"--rocm=$INPUT_ROCM"}
          ${INPUT_TORCH:+"--torch=$INPUT_TORCH"}
          -- "$INPUT_PROFILE"
        )
        {
          declare -p options
          # The wheels are for python-version, not for an environment that the job has activated.
          echo "unset VIRTUAL_ENV CONDA_PREFIX"
        } > "$home/settings"
        . "$home/settings"
        # Where planning fails, the build says why.
        if rocbuild plan --json "${options[@]}" > "$home/plan.json" 2> /dev/null; then
          "$home/venv/bin/python" -I "$GITHUB_ACTION_PATH/toolchain_key.py" "$home/plan.json" >> "$GITHUB_OUTPUT"
        fi

    - name: Reuse an earlier run's toolchain
      if: >-
        steps.plan.outputs.key &&
        (inputs.cache == 'true' || inputs.cache == 'auto' && runner.environment == 'github-hosted')
      uses: actions/cache@v5
      with:
        path: |
          ${{ steps.plan.outputs.folder }}
          ${{ steps.plan.outputs.seals }}
        key: ${{ steps.plan.outputs.key }}

    - name: Build
      id: build
      if: inputs.profile != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ONLY_ARCH: ${{ inputs.only-arch }}
        INPUT_SELFTEST: ${{ inputs.selftest }}
        INPUT_OUTPUT: ${{ inputs.output }}
        ROCBUILD_REMOTE_CACHE: ${{ inputs.remote-cache || env.ROCBUILD_REMOTE_CACHE }}
      run: |
        . "$RUNNER_TEMP/rocbuild/settings"
        if [ "$INPUT_SELFTEST" = true ]; then options=(--selftest "${options[@]}"); fi
        report=$(mktemp "$RUNNER_TEMP/rocbuild-XXXXXX.json")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        rocbuild build --json -o "$INPUT_OUTPUT" ${INPUT_ONLY_ARCH:+"--only-arch=$INPUT_ONLY_ARCH"} \
          "${options[@]}" > "$report"
