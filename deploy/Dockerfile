# The emlio command alone. From the repository's root: docker build -f deploy/Dockerfile -t emlio .

FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    gcc libc6-dev cmake ninja-build libjpeg-dev libpng-dev libwebp-dev libisal-dev \
    libxxhash-dev libmsgpack-dev libjansson-dev libssl-dev libzmq3-dev libcurl4-openssl-dev \
    libexpat1-dev libgif-dev libtiff-dev libfuse3-dev libmicrohttpd-dev \
    libzstd-dev liblzma-dev libbz2-dev
WORKDIR /emlio
COPY CMakeLists.txt ./
COPY cmake cmake
COPY examples examples
COPY include include
COPY src src
RUN cmake -B build -G Ninja && cmake --build build --target emlio_cli

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends \
    libjpeg62-turbo libpng16-16 libwebp7 libwebpdemux2 libisal2 libexpat1 libgif7 libtiff6 \
    libfuse3-3 libmicrohttpd12 libzstd1 liblzma5 libbz2-1.0 \
    libxxhash0 libmsgpackc2 libjansson4 libssl3 libzmq5 libcurl4 ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /emlio/build/emlio /usr/local/bin/emlio
# A library that is linked but missing fails the build here, not the first container.
RUN emlio --version && install -d -o 65532 -g 65532 /var/cache/emlio
USER 65532:65532
EXPOSE 7420
CMD ["emlio", "serve", "train=/data/train", "val=/data/val", "--listen=0.0.0.0:7420", \
     "--token-file=/etc/emlio/token", "--index-dir=/var/cache/emlio"]
