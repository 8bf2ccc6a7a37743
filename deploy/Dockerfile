# From the repository's root: docker build -f deploy/Dockerfile -t troupe:0.1.0 .
# These defaults give an image for CPUs. For GPUs, name Debian 12 images that have the CUDA toolkit and NCCL.
ARG BUILD_IMAGE=debian:12-slim
ARG RUN_IMAGE=debian:12-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY tools/setup.sh tools/
RUN ["bash", "-c", "source tools/setup.sh && install_packages \"${build_packages[@]}\""]
COPY . .
RUN tools/run --version && cpack --config build/CPackConfig.cmake -B /package

FROM ${RUN_IMAGE}
# The user has a fixed number, by which volumes are owned.
RUN --mount=type=bind,from=build,source=/package,target=/package \
    useradd --uid 10001 --user-group --home-dir /var/lib/troupe --shell /usr/sbin/nologin troupe \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /package/troupe_*.deb tini \
    && rm -rf /var/lib/apt/lists/* \
    && sed -i 's/^listen: .*/listen: 0.0.0.0:8000/' /etc/troupe/cluster.yaml
ENV XDG_CACHE_HOME=/var/cache/troupe
USER 10001:10001
# Admin commands find ./cluster.yaml.
WORKDIR /etc/troupe
EXPOSE 8000
# As process 1, troupe would ignore a signal that came while it downloads a model.
ENTRYPOINT ["tini", "--", "troupe"]
CMD ["up"]
