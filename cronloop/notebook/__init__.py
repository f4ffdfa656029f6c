"""The notebook API: opening an audit, and displaying results with all text escaped."""

from cronloop.notebook.display import agree, by_name, is_interactive, say
from cronloop.notebook.explorer import explore
from cronloop.notebook.output import evidence, tell
from cronloop.notebook.session import for_lesson, header, open_audit
from cronloop.tables.runs import by_message
