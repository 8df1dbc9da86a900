FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /postern postern
COPY --from=build /source/target/release/postern /usr/local/bin/
USER postern
WORKDIR /postern
ENV POSTERN_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["postern"]
CMD ["serve"]
