"""Models as frozen, validated data, with no algebra."""
