"""What a phone needs beside routes: a base map and places to search for."""
