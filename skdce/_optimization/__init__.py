"""The fitted transport map: its objective, its iterations, and their replay."""
