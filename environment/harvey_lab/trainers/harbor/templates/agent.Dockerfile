{{ sandbox }}
# Harbor's own agent, Terminus, works through these two, and could not install them without a network.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends asciinema tmux \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && cp -r /opt/lab/skills /workspace/skills \
    && install -d -o agent -g agent /workspace/output

{% if skill and skill.files %}
RUN rm -rf {{ skill.place }}
COPY skill {{ skill.place }}
{% endif %}
COPY documents /workspace/documents
RUN chmod -R a+rX,go-w /workspace/documents /workspace/skills
WORKDIR /workspace
