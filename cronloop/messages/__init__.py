"""Analysis results as text: output blocks, with one renderer each for the terminal and HTML."""

from cronloop.messages.blocks import Block, Bullets, Commands, Heading, Paragraph, Table
