# One image for all four services. Build it from the repository's top folder:
#   docker build --file deploy/Dockerfile --tag takeback:0.2.0 .
FROM python:3.11-slim-bookworm AS requirements
COPY pyproject.toml ./
RUN python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["llm"], sep="\n")' >requirements.txt

# They are most of the image and seldom change, so they have a layer of their own.
FROM python:3.11-slim-bookworm AS dependencies
WORKDIR /source
COPY --from=requirements requirements.txt ./
COPY requirements.lock ./
RUN python -m venv /opt/takeback \
    && /opt/takeback/bin/pip install --no-cache-dir --constraint requirements.lock --requirement requirements.txt

FROM dependencies AS build
COPY pyproject.toml README.md ./
COPY protos/python protos/python
COPY shared shared
COPY services services
COPY client client
COPY deploy/local deploy/local
RUN /opt/takeback/bin/pip install --no-cache-dir --no-deps --no-warn-script-location --root /installed .

FROM python:3.11-slim-bookworm
# A redirect would take git to a host that TAKEBACK_ALLOWED_HOSTS has not seen.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates git git-lfs openssh-client skopeo tini umoci \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system http.followRedirects false \
    && useradd --uid 10001 --user-group --home-dir /var/lib/takeback --create-home takeback
# For rehearsals, name your databases' server packages: --build-arg POSTGRESQL="postgresql-17 postgresql-17-pgvector".
# What Debian lacks comes from PostgreSQL's own repository.
ARG POSTGRESQL=""
RUN test -z "$POSTGRESQL" || { apt-get update \
    && apt-get install --yes --no-install-recommends locales-all postgresql-common \
    && echo create_main_cluster=false >>/etc/postgresql-common/createcluster.conf \
    && { apt-get install --simulate $POSTGRESQL || /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y; } \
    && apt-get install --yes --no-install-recommends $POSTGRESQL \
    && rm -rf /var/lib/apt/lists/* /etc/ssl/private/*; }
COPY --from=dependencies /opt/takeback /opt/takeback
COPY --from=build /installed/opt/takeback /opt/takeback
ENV PATH=/opt/takeback/bin:$PATH
USER 10001:10001
# Steps on a resource with no image of its own see this one's /usr and /etc, so put no secret there.
ENTRYPOINT ["tini", "--"]
CMD ["takeback", "--help"]
