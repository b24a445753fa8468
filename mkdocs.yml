# `make docs` builds the site with Zensical, which reads this format.
site_name: MCPToolForge
use_directory_urls: false # So that the site also works when it is opened from disk.

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start: index.md
  - tutorial.md
  - How to:
      - how-to-postgres.md
      - how-to-protect.md
      - how-to-deploy.md
      - migrating.md
      - upgrading.md
  - Safe writes:
      - writes.md
      - rules.md
      - planted-instructions.md
      - approvals.md
      - notices.md
      - audit.md
      - secrets.md
      - gateway.md
      - profiles.md
      - security.md
  - Write a server:
      - tools.md
      - resources-and-prompts.md
      - context.md
      - questions.md
      - tasks.md
      - middleware.md
      - composing.md
      - openapi.md
      - apps.md
      - skills.md
      - agents.md
      - testing.md
  - Run it:
      - console.md
      - hosts.md
      - http.md
      - auth.md
      - controls.md
      - watching.md
      - deploying.md
  - Look it up:
      - api.md
      - settings.md
      - cli.md
      - glossary.md
      - performance.md
      - architecture.md
