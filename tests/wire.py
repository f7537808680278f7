"""What the serving tests put on the wire."""

import base64


def base64_of(data):
    return base64.b64encode(data).decode()
