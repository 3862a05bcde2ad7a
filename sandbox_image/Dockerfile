# The sandbox. `harvey-lab image build` gathers the context: this file, requirements.txt, skills/ and two packages.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# Slow layers come first, so that a change to our code rebuilds only the last two.
# The fonts have the metrics of Arial, Times New Roman, Calibri and Cambria, so pages break where they do in Word.
# libnss-myhostname resolves `localhost`: a container with no network has an empty /etc/hosts.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        python3 python-is-python3 \
        libreoffice-writer-nogui libreoffice-calc-nogui libreoffice-impress-nogui \
        pandoc poppler-utils tesseract-ocr \
        fonts-liberation fonts-crosextra-carlito fonts-crosextra-caladea \
        file jq libnss-myhostname procps ripgrep unzip zip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && groupadd --gid 10001 agent \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home --no-log-init --shell /bin/bash agent \
    && install -d -m 1777 /workspace

ENV LANG=C.UTF-8

# pip is removed again: with no network it could only waste the agent's turns.
COPY requirements.txt /opt/lab/requirements.txt
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-pip \
    && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-deps --only-binary :all: \
        --requirement /opt/lab/requirements.txt \
    && python3 -m pip check \
    && apt-get purge --yes --auto-remove python3-pip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# The root is read-only at run time, so bytecode that is not compiled here is compiled again by every process.
# Pillow serves `read` under `vision`, and is kept off the agent's own path.
COPY lab /opt/lab
RUN site="$(python3 -c 'import site; print(site.getsitepackages()[0])')" \
    && mv /opt/lab/lab_tools /opt/lab/parse_doc "$site" \
    && cp "$site/lab_tools/lab.py" "$site" \
    && mkdir /opt/lab/vision && mv "$site/PIL" "$site"/pillow* /opt/lab/vision \
    && python3 -m compileall -q --invalidation-mode unchecked-hash "$site/lab.py" "$site/lab_tools" "$site/parse_doc" \
    && printf '#!/usr/bin/python3 -I\nimport sys\nfrom lab import run_parse_doc\nsys.exit(run_parse_doc())\n' \
        > /usr/local/bin/parse-doc \
    && chmod 755 /usr/local/bin/parse-doc
