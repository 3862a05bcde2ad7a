"""Read a .docx file as Markdown. `document.read` is the way in."""
